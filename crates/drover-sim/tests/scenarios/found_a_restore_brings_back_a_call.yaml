about: >-
  The backup holds a call that has run by the time of the restore. It once ran a second time.
hosts: {h1: control, h2: control, h3: control}
specs:
  - {kind: Service, name: db, resources: [{name: server, process: {command: [serve]}}]}
  - {kind: Hook, name: ticket, on: [service.restart], phase: pre, command: [slow], timeout: 2s}
script:
  - {at: 2s, do: {command: {restart: {service: db}}}}
  - {at: 2500ms, do: backup}
  - {at: 4s, do: restore, host: h1}
until: 10s
