about: >-
  One host and the witness are gone. The last host keeps its own service, takes over nothing, and
  carries out no command.
hosts: {h1: control, h2: control, h3: witness}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h1]}}
  - {kind: Service, name: queue, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: power_off, host: h2}
  - {at: 5s, do: power_off, host: h3}
  - {at: 15s, do: {command: {fence: {host: h2, confirm: true}}}}
until: 30s
