/* The parent calls spin three times and its child once. Each call goes round 1,000 times. */
    .globl _start
_start:
    mov $57, %eax /* fork */
    syscall
    mov $1, %ebx
    test %eax, %eax
    jz 1f
    mov $3, %ebx
1:  mov $1000, %ecx
    call spin
    dec %ebx
    jnz 1b
    mov $61, %eax /* wait4 */
    mov $-1, %edi
    xor %esi, %esi
    xor %edx, %edx
    xor %r10d, %r10d
    syscall
    mov $60, %eax /* exit */
    xor %edi, %edi
    syscall
    ud2

spin:
    dec %ecx
    jnz spin
    ret
