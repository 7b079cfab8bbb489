about: >-
  Single checks fail, with passes between them. db is neither restarted nor moved.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    resources: [{name: data, ocf: {agent: 'sim:disk'}, check: {interval: 1s}}]
    status: {hosts: [h2]}
script:
  - {at: 4s, do: {driver: {action: check, conduct: fail}}, for: 950ms}
  - {at: 8s, do: {driver: {action: check, conduct: fail}}, for: 950ms}
  - {at: 12s, do: {driver: {action: check, conduct: fail}}, for: 950ms}
until: 20s
