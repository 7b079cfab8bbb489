about: >-
  The leader dies just after sending a slow "off", and the target reboots by itself. The target gets
  no work until that attempt has ended.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 30s}]
specs:
  - kind: Service
    name: db
    placement: {hosts: [h4]}
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
    status: {hosts: [h4]}
script:
  - {at: 4s, do: {fence: late}, host: h4, for: 5s}
  - {at: 5s, do: power_off, host: h4}
  - {at: 9s, do: power_off, host: leader}
  - {at: 14s, do: power_on, host: h4}
until: 60s
