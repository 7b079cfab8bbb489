# Keeps the planner true to an OpenStack cloud. See docs/placement.md.
# It needs the Secret `openstack`, with the key `password`.
kind: Service
name: openstack-bridge
takeover: lease
placement:
  hosts: [h1, h2, h3] # Your control hosts, where root may report.
resources:
  - name: observe
    task:
      command: [drover, observe, openstack]
      cron: "* * * * *"
      env:
        OS_AUTH_URL: https://keystone.example.com:5000
        OS_USERNAME: admin
        OS_PROJECT_NAME: admin
        OS_PASSWORD: {secret: openstack/password}
