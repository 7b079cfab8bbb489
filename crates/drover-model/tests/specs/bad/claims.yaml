- {kind: Pool, name: folders, folder: /srv/volumes}
- {kind: Pool, name: images, loop: /srv/images, shared: true}
- {kind: Pool, name: san, devices: [/dev/a, /dev/b], shared: true}
- {kind: Volume, name: lost, pool: folder}
- {kind: Volume, name: sized, pool: folders, size: 1GiB, type: xfs}
- {kind: Volume, name: unsized, pool: images}
- {kind: Volume, name: disks, pool: san}
- {kind: Volume, name: more-disks, pool: san, devices: [/dev/c, /dev/b]}
- kind: Service
  name: a
  resources:
    - {name: one, volume: {name: disk, mount: /one}}
    - {name: two, volume: {name: sized, mount: /two}}
    - {name: raw, filesystem: {device: /dev/a, mount: /raw, type: ext4}}
- kind: Service
  name: b
  topology: flex
  replicas: 3
  resources:
    - {name: one, volume: {name: disks, mount: /one}}
    - {name: two, volume: {name: sized, mount: /two}}
- kind: Service
  name: c
  resources:
    - {name: own, volume: {name: unsized, mount: /own}}
    - {name: image, sync: {volume: unsized}}
    - {name: theirs, sync: {volume: sized}}
