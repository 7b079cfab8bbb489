about: >-
  The clock of a cut-off holder steps back a day. Its lease still ends on time.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    takeover: lease
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
    status: {hosts: [h2]}
script:
  - {at: 5s, do: cut, host: h2}
  - {at: 6s, do: {step_clock: {days: -1}}, host: h2}
until: 25s
