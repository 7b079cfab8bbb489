kind: Service
name: a
takeover: lease
resources:
  - {name: early, process: {command: [x]}, inside: box}
  - {name: box, container: {image: x, network_of: early}, disabled: true}
  - {name: late, process: {command: [x]}, inside: box}
  - {name: copy, sync: {path: /srv/a}}
