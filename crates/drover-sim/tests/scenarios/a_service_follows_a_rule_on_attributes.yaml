about: >-
  A service stays while no host meets its `where`, and moves once one does.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Host, name: h2, labels: {spare: "yes"}}
  - kind: Service
    name: db
    placement: {hosts: [h1, h2, h3], where: "not (pingd < 1 or spare)"}
    status: {hosts: [h1]}
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: {command: {attribute: {host: h3, name: pingd, value: "0", lifetime: forever}}}}
  - {at: 3s, do: {command: {attribute: {host: h1, name: pingd, value: "0", lifetime: forever}}}}
  - {at: 15s, do: {command: {move: {service: db}}}}
  - {at: 16s, do: {command: {attribute: {host: h3, name: pingd, value: "1000", lifetime: forever}}}}
until: 36s
