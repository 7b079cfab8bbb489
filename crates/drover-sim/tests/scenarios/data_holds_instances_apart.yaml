about: >-
  Each instance has its data on a host of its own, so a group that wants them together is refused,
  and later commands are not kept waiting.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    replicas: 2
    placement: {per_host: 2}
    status: {hosts: [h2, h3]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}, commands: {provision: [make]}}]
script:
  - {at: 2s, do: {command: {apply: {specs: [{kind: Group, name: pair, rule: together, level: host, members: [db]}]}}}}
  - {at: 3s, do: {command: {stop: {service: db}}}}
until: 4s
