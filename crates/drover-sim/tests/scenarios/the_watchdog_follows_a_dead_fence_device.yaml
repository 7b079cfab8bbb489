about: >-
  The fence device died with its host, so the next method, the watchdog, gives the proof.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}, {watchdog: {device: /dev/watchdog, timeout: 5s}}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: {fence: fail}, host: h2}
  - {at: 5s, do: power_off, host: h2}
until: 45s
