about: >-
  A new host is cut off at its first report. Nothing is disturbed, and it can take db once the link
  returns.
hosts: {h1: control, h2: control, h3: control, h4: agent}
joining: [h4]
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: power_on, host: h4}
  - {at: 5s, when: report, do: cut, host: h4, for: 15s}
  - {at: 25s, do: {command: {move: {service: db, to: h4}}}}
until: 30s
