about: >-
  A confirmation is refused while the host is heard. Once the host is lost it is the proof, and the
  host is left off.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 3s, do: {command: {fence: {host: h2, confirm: true}}}}
  - {at: 5s, do: power_off, host: h2}
  - {at: 20s, do: {command: {fence: {host: h2, confirm: true}}}}
until: 30s
