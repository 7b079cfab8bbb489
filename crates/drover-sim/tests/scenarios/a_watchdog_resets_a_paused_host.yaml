about: >-
  The holder freezes and is cut off, so its guard cannot stop db. The watchdog resets it before db
  starts elsewhere.
hosts: {h1: control, h2: control, h3: control}
fence: [{watchdog: {device: /dev/watchdog, timeout: 5s}}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: pause_host, host: h2, for: 40s}
  - {at: 5s, do: cut, host: h2, for: 40s}
until: 55s
