- {kind: Pool, name: each, folder: '/srv/{host}'}
- {kind: Volume, name: rows, pool: each}
- kind: Service
  name: c
  resources:
    - {name: own, volume: {name: rows, mount: /own}}
    - {name: hidden, sync: {path: /own/rows}}
