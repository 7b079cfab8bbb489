# Three tiers for `drover run --hosts 3`. Shell loops stand in for the real programs.
kind: Pool
name: nas
folder: /tmp/shop/nas
shared: true
---
kind: Volume
name: shop/orders
pool: nas
---
kind: Config
name: shop/front
data: {banner: Welcome}
---
kind: Service
name: shop/db
placement: {hosts: [h1, h2]}
resources:
  - name: data
    volume: {name: shop/orders, mount: "/tmp/shop/{host}/db"}
  - name: server
    process:
      command: [sh, -c, 'echo "$DROVER_HOST" >> served-by; echo "served by" $(cat served-by); exec sleep 1000000']
      dir: "/tmp/shop/{host}/db"
    commands:
      provision: [install, -D, /dev/null, "/tmp/shop/{host}/db-installed"]
      unprovision: [rm, -f, "/tmp/shop/{host}/db-installed"]
---
kind: Service
name: shop/app
topology: flex
replicas: {min: 1, target: 2, max: 3}
placement: {hosts: [h2, h3, h1]}
after: [shop/db]
resources:
  - name: worker
    process: {command: [sleep, "1000000"]}
---
kind: Service
name: shop/front
placement: {hosts: [h3, h1]}
after: [shop/app]
children: [shop/app, shop/db]
resources:
  - name: server
    process:
      command: [sh, -c, 'show() { echo "$(cat banner)"; }; trap show HUP; show; while :; do sleep 1 & wait; done']
      dir: "/tmp/shop/{host}"
      reload_signal: HUP
    files:
      - {path: "/tmp/shop/{host}/banner", content: {config: shop/front/banner}}
