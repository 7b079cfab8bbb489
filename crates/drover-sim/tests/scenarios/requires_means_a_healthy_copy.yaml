about: >-
  The address leaves the host whose proxy has failed. When the last proxy fails too, it runs on
  where it is.
hosts: {h0: witness, h1: agent, h2: agent, h3: agent}
fence: [{agent: fence_sim}]
specs:
  - {kind: Service, name: proxy, topology: span, placement: {hosts: [h1, h2]}, resources: [{name: server, restarts: 0, process: {command: [serve]}}]}
  - {kind: Service, name: address, placement: {requires: [proxy]}, status: {hosts: [h1]}, resources: [{name: holder, process: {command: [hold]}}]}
script:
  - {at: 3s, do: crash_service, service: proxy, host: h1}
  - {at: 20s, do: crash_service, service: proxy, host: h2}
until: 25s
