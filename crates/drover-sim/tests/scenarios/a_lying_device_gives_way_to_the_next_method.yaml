about: >-
  The only agent is known to lie, so nothing starts until the watchdog has reset the host.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{agent: fence_sim, timeout: 10s}, {watchdog: {device: /dev/watchdog, timeout: 2s}}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 1s, do: {fence: lie}, host: h4}
  - {at: 8s, do: pause_host, host: h4}
until: 30s
