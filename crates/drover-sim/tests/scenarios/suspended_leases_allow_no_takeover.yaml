about: >-
  Leases are suspended and the holder is cut off. It keeps running db, so db starts nowhere else,
  and status says why.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{watchdog: {device: /dev/watchdog, timeout: 5s}}]
specs:
  - kind: Service
    name: db
    takeover: lease
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
    status: {hosts: [h4]}
script:
  - {at: 5s, do: {command: {suspend_leases: {suspend: true}}}}
  - {at: 10s, do: cut, host: h4}
until: 60s
