# A libvirt virtual machine that `drover move` migrates live.
#
# Every host needs the same definition file, the machine's disks, and a running libvirtd.
kind: Service
name: guest
resources:
  - name: machine
    ocf:
      agent: "heartbeat:VirtualDomain"
      migrate: true
      params:
        config: /srv/guest.xml
        hypervisor: qemu:///system
        migration_transport: ssh
