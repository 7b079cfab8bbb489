about: >-
  Leases are suspended and the control hosts stopped. The leased db runs throughout, and through the
  resumption.
hosts: {h1: control, h2: control, h3: control, h4: agent}
fence: [{watchdog: {device: /dev/watchdog, timeout: 5s}}]
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h4]}}
script:
  - {at: 5s, do: {command: {suspend_leases: {suspend: true}}}}
  - {at: 10s, do: power_off, host: controls, for: 40s}
  - {at: 60s, do: {command: {suspend_leases: {suspend: false}}}}
until: 75s
