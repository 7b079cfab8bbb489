about: >-
  The device begins to lie between two probes. The host goes on beating, so db starts nowhere else.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: {fence: lie}, host: h4}
  - {at: 10s, do: {command: {fence: {host: h4, confirm: false}}}}
until: 16s
