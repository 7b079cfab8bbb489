about: >-
  b cannot have the room that was found for a, until a is refused.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Host, name: h1, capacity: {slots: '1'}}
  - {kind: Hook, name: veto, phase: pre, 'on': [spec.apply], command: [hang], timeout: 2s, services: [a]}
script:
  - {at: 1s, do: {command: {apply: {specs: [{kind: Service, name: a, needs: {slots: '1'}, placement: {hosts: [h1]}}]}}}}
  - {at: 2s, do: {command: {apply: {specs: [{kind: Service, name: b, needs: {slots: '1'}, placement: {hosts: [h1]}}]}}}}
  - {at: 4s, do: {command: {apply: {specs: [{kind: Service, name: b, needs: {slots: '1'}, placement: {hosts: [h1]}}]}}}}
until: 5s
