about: A refused group reserves nothing. Of two requests at once for the last room, one gets it.
hosts: {h0: witness, h1: agent, h2: agent}
specs:
  - {kind: Host, name: h1, capacity: {slots: "2"}}
  - {kind: Host, name: h2, capacity: {slots: "1"}}
script:
  - at: 3s
    do:
      command:
        apply:
          specs:
            - {kind: Service, name: a, needs: {slots: "2"}}
            - {kind: Service, name: b, needs: {slots: "1"}}
            - {kind: Group, name: pair, rule: together, level: host, members: [a, b]}
  - {at: 4s, do: {command: {apply: {specs: [{kind: Service, name: c, needs: {slots: "2"}}]}}}}
  - {at: 4s, do: {command: {apply: {specs: [{kind: Service, name: d, needs: {slots: "2"}}]}}}}
until: 6s
