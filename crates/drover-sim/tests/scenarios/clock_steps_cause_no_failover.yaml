about: >-
  Wall clocks step by a day each way. No lease lapses and nothing moves.
hosts: {h1: control, h2: control, h3: control}
fence: [{agent: fence_sim, timeout: 10s}]
specs:
  - kind: Service
    name: db
    takeover: lease
    resources: [{name: data, ocf: {agent: 'sim:disk'}}]
    status: {hosts: [h2]}
script:
  - {at: 5s, do: {step_clock: {days: 1}}, host: h2}
  - {at: 15s, do: {step_clock: {days: -1}}, host: h1}
  - {at: 25s, do: {step_clock: {days: -1}}, host: h2}
  - {at: 35s, do: {step_clock: {days: 1}}, host: h1}
until: 50s
