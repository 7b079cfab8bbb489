about: The database takes the room of the evictable batch job, not of the report, and the job returns with the host.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Host, name: h1, capacity: {slots: "1"}, fence: [{agent: fence_sim}]}
  - {kind: Host, name: h2, capacity: {slots: "1"}, fence: [{agent: fence_sim}]}
  - {kind: Host, name: h3, capacity: {slots: "1"}, fence: [{agent: fence_sim}]}
  - {kind: Service, name: db, priority: 9, needs: {slots: "1"}, status: {hosts: [h1]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: report, needs: {slots: "1"}, status: {hosts: [h2]}, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Service, name: batch, priority: 1, evictable: true, needs: {slots: "1"}, status: {hosts: [h3]}, resources: [{name: server, process: {command: [serve]}}]}
script:
  - {at: 3s, do: destroy, host: h1, for: 10s}
until: 20s
