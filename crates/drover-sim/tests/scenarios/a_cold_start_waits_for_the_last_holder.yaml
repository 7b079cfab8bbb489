about: >-
  After a full outage, the last holder stays off and cannot be fenced. db waits for it to boot and
  find nothing running.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: db, resources: [{name: data, ocf: {agent: 'sim:disk'}}], status: {hosts: [h3]}}
script:
  - {at: 5s, do: power_off}
  - {at: 10s, do: power_on, host: h1}
  - {at: 12s, do: power_on, host: h2}
  - {at: 30s, do: power_on, host: h3}
until: 40s
