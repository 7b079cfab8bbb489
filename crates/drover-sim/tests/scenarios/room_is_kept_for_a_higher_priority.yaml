about: A replica needs no proof and is ready to move first, but leaves the last room to the database.
hosts: {h0: witness, h1: agent, h2: agent}
specs:
  - {kind: Host, name: h1, capacity: {slots: "2"}, fence: [{agent: fence_sim, timeout: 1m}]}
  - {kind: Host, name: h2, capacity: {slots: "1"}, fence: [{agent: fence_sim}]}
  - {kind: Service, name: db, priority: 1, needs: {slots: "1"}, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: web, topology: flex, needs: {slots: "1"}, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: {fence: late}, host: h1}
  - {at: 3s, do: destroy, host: h1}
until: 75s
