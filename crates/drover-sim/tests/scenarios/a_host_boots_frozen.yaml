about: >-
  With `drover.freeze` on its kernel command line a host takes nothing, not even its own span
  instance.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: web
    topology: span
    resources: [{name: server, process: {command: [serve]}}]
script:
  - {at: 2s, do: boot_frozen, host: h3}
  - {at: 3s, do: power_off, host: h3, for: 1s}
until: 12s
