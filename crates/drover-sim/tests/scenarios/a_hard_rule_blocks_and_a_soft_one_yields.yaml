about: The hard rule that blocks a move or a failover is named, and the soft one that breaks is reported.
hosts: {h0: witness, h1: agent, h2: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: a1, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: a2, status: {hosts: [h2]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: b1, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: b2, status: {hosts: [h2]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Group, name: hard, rule: apart, level: host, members: [a1, a2]}
  - {kind: Group, name: soft, rule: apart, level: host, members: [b1, b2], weight: 1}
script:
  - {at: 3s, do: {command: {move: {service: a1}}}}
  - {at: 5s, do: destroy, host: h1}
until: 12s
