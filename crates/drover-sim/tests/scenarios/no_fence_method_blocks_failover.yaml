about: >-
  With no fence method there is no proof. db stays blocked, and status says what would unblock it.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h2]}}
script:
  - {at: 5s, do: power_off, host: h2}
until: 30s
