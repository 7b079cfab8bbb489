about: >-
  h3 is off while h2 joins as a control host, and returns when h2 leads. Any control host tells it
  of h2. It once never learned of the leader, and got no orders again.
hosts: {h1: control, h2: control, h3: agent}
joining: [h2]
specs: []
script:
  - {at: 3s, do: power_off, host: h3}
  - {at: 4s, do: power_on, host: h2}
  - {at: 10s, do: store_down, host: h1, for: 10s}
until: 22s
heal: true
