# A boot sector that counts in a register, and prints each number to the serial port as a line of
# four letters, from `a` for 0 to `p` for 15. Only a live migration keeps the count.
.code16
    xor %bx, %bx
    mov $0x3f8, %dx
    sti
next:
    hlt                     # Until the timer's next tick, 18 times a second.
    mov $4, %cx
digit:
    rol $4, %bx
    mov %bl, %al
    and $15, %al
    add $'a', %al
    out %al, %dx
    loop digit
    mov $'\n', %al
    out %al, %dx
    inc %bx
    jmp next
.org 510
.word 0xaa55
