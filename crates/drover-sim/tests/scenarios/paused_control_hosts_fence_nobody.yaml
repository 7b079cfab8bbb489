about: >-
  All control hosts pause for longer than fail_after. They heard nothing because they were not
  listening, so nobody is lost or fenced.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
  - {kind: Service, name: queue, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: pause_host, host: controls, for: 10s}
until: 30s
