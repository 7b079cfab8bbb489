about: >-
  With its usual host gone the service waits, until it is moved to the recovery host by name.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h2], dr_hosts: [h3]}
    status: {hosts: [h2]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
script:
  - {at: 2s, do: destroy, host: h2}
  - {at: 8s, do: {command: {move: {service: db}}}}
  - {at: 9s, do: {command: {move: {service: db, to: h3}}}}
until: 12s
