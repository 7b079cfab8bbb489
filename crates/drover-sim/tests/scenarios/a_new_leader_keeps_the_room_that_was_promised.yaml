about: The new service fits only if one other makes way. The leader dies as it accepts that.
hosts: {h1: control, h2: control, h3: witness}
specs:
  - {kind: Host, name: h1, capacity: {slots: "2"}}
  - {kind: Host, name: h2, capacity: {slots: "2"}}
  - {kind: Service, name: a, needs: {slots: "1"}, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: b, needs: {slots: "1"}, status: {hosts: [h2]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: {command: {apply: {specs: [{kind: Service, name: big, needs: {slots: "2"}, resources: [{name: server, process: {command: [serve]}}]}]}}}}
  - {at: 3s, when: reply, do: pause_daemon, host: actor, for: 4s}
until: 12s
