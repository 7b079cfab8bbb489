about: Empty hosts get their share, one move at a time, and a frozen service stays.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Host, name: h1, capacity: {slots: "4"}}
  - {kind: Host, name: h2, capacity: {slots: "4"}}
  - {kind: Host, name: h3, capacity: {slots: "4"}}
  - {kind: Service, name: a, needs: {slots: "1"}, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: b, needs: {slots: "1"}, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: c, needs: {slots: "1"}, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 2s, do: {command: {freeze: {service: a}}}}
  - {at: 3s, do: rebalance}
  - {at: 6s, do: rebalance}
until: 8s
