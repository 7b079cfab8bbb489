about: >-
  The fence device fails for a while just after it has switched h2 off. h2 is switched on once it
  works again. It once stayed off after a single try.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs: []
script:
  - {at: 4s, do: {command: {fence: {host: h2, confirm: false}}}}
  - {at: 5s, do: {fence: fail}, for: 8s}
until: 25s
