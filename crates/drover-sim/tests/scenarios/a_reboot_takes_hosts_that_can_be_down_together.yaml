about: >-
  No two control hosts are down together, nor all instances of web. Users leave before what they
  use, no host is fenced or forgotten, and nothing is provisioned twice.
hosts: {h1: control, h2: control, h3: control, h4: agent, h5: agent, h6: agent}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, placement: {hosts: [h1, h2]}, resources: [{name: data, ocf: {agent: 'sim:disk'}, shared: true, commands: {provision: [make]}}]}
  - {kind: Service, name: app, after: [db], placement: {hosts: [h1, h2]}, resources: [{name: server, process: {command: [serve, v1]}}]}
  - {kind: Service, name: web, topology: flex, replicas: 3, placement: {hosts: [h4, h5, h6]}, resources: [{name: server, process: {command: [serve, v1]}}]}
script:
  - {at: 2s, do: {command: {tour: {visit: {command: [reboot], reboot: true, batch: 3}}}}}
until: 20s
