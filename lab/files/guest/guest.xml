<domain type="qemu">
  <name>guest</name>
  <memory unit="MiB">16</memory>
  <os><type arch="x86_64" machine="pc">hvm</type></os>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <disk type="file" device="floppy">
      <source file="/srv/guest.img"/>
      <target dev="fda"/>
      <boot order="1"/>
      <readonly/>
    </disk>
    <serial type="file"><source path="/var/log/guest/serial" append="on"/></serial>
    <controller type="usb" model="none"/>
    <memballoon model="none"/>
  </devices>
</domain>
