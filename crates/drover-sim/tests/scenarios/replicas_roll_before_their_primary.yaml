about: >-
  The primary is instance 0, and goes last all the same.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - {kind: Service, name: db, rollout: {healthy_for: 0s}, topology: promotable, replicas: 3, placement: {hosts: [h1, h2, h3]}, resources: [{name: data, role: promotable, ocf: {agent: 'sim:disk', params: {v: '1'}}}]}
script:
  - {at: 2s, do: {command: {apply: {specs: [{kind: Service, name: db, rollout: {healthy_for: 0s}, topology: promotable, replicas: 3, placement: {hosts: [h1, h2, h3]}, resources: [{name: data, role: promotable, ocf: {agent: 'sim:disk', params: {v: '2'}}}]}]}}}}
until: 5s
