/* One struct for each instruction set and calling convention, with all its tables.
 *
 * To add an architecture: write a decoder (effects.h says what it must produce), fill a
 * struct ts_abi in NAME_abi.c, and list that in abi.c. */
#pragma once

#include "core/isa/effects.h"

/* Words in a row that hold a register each, as the kernel lays them out. */
struct ts_register_layout {
    const uint8_t *slots; /* A register, TS_SLOT_PC, TS_SLOT_STATUS or TS_NO_REGISTER. */
    uint8_t count;
};
enum { TS_SLOT_PC = 0xfe, TS_SLOT_STATUS = 0xfd };
#define TS_LAYOUT(...)                                                                             \
    {                                                                                              \
        (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__})                     \
    }

/* Where the interrupted registers are when a trampoline makes system call `number`. */
struct ts_signal_frame {
    uint32_t number;
    int32_t offset; /* From sp, at the system call instruction. */
    bool indirect;  /* The word at that offset points to the registers. */
};

/* Numbers of the Linux system calls that change where a program goes. 0 where there is none. */
struct ts_system_calls {
    uint8_t number_register, result_register;
    uint32_t exit, exit_group, clone, clone3, execve, execveat;
    uint32_t sigaction, rt_sigaction; /* The handler is the first word of what each takes. */
    /* Where the kernel switches contexts: the call, and the offset in its second argument of the
     * pointer to the new registers. */
    uint32_t swapcontext, context_registers;
    /* Of two with one number, the first is for a trampoline that starts by popping. */
    struct ts_signal_frame signal_returns[2];
};

/* The record that a frame pointer leads to, as offsets from it. */
struct ts_frame_record {
    int8_t caller_frame, return_address;
    int8_t cfa;     /* 0 where the record does not tell. */
    bool chains_sp; /* The word at sp is the CFA, in any function that has a frame pointer. */
};

/* What the ABI's ELF supplement says about relocations, symbols and the shape of functions. */
struct ts_linkage {
    uint32_t relative, irelative; /* Relocation types. */
    bool mode_in_symbols;         /* Bit 0 of a function symbol's value is its mode. */
    bool mapping_symbols;         /* $d, $a, $t and $x mark data and code. */
    bool local_entries;           /* st_other says how far in a function's local entry is. */
    bool table_is_plt_got;        /* The table pointer's value is DT_PLTGOT. */
    const char *table_section;    /* Or it is `table_offset` into this section. */
    uint32_t table_offset;
    bool traceback_tables; /* A table follows each function, and counts in its size. */
    bool stubs_among_code; /* Calls through the PLT go by way of stubs in .text. */
    bool cold_parts;       /* Compilers move unlikely blocks out of their functions. */
    /* In the narrow mode, compilers jump far by a call: Thumb-1's b reaches only 2 KB. */
    bool jumps_far_by_call;
    bool nop_after_call; /* A call leaves room for the linker to restore the table pointer. */
    /* A routine that pops the link that its caller pushed: `push {lr}; bl NAME`. May be NULL. */
    const char *link_popping_routine;
};

/* A transfer in a kernel's code, with what lies around it and at its destination. */
struct ts_kernel_instruction {
    struct ts_instruction *decoded;
    uint64_t address;
    const uint8_t *bytes;
    size_t bytes_before;
    struct ts_branch_target {
        const uint8_t *bytes;
        size_t size;
        const char *import; /* In place of the bytes, in a module. */
    } target;
};

struct ts_assembler;
struct ts_branch_search;
struct ts_relocation_type;
struct ts_skimmed;

struct ts_abi {
    const char *name;    /* x86-64, i386, arm, aarch64, ppc, ppc64, ppc64le or riscv64 */
    const char *triplet; /* Debian's, which names the cross tools and their sysroot. */
    const char *qemu;    /* What follows "qemu-" in the emulator's name. */
    const char *debian;  /* Debian's name for the architecture. */
    uint16_t elf_machine;
    uint8_t word_size;
    bool big_endian;

    /* False for bytes that are cut short, or are not an instruction that it understands. */
    bool (*decode)(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                   struct ts_place place, struct ts_instruction *out);
    /* Optional: changes a transfer to what it does once Linux has booted. */
    void (*in_kernel)(const struct ts_abi *abi, const struct ts_kernel_instruction *at);
    /* Optional, where decoding is slow: see skim.h. */
    bool (*skim)(const uint8_t *bytes, uint64_t address, struct ts_skimmed *out);
    void (*find_branches)(const struct ts_abi *abi, const struct ts_branch_search *search);
    uint8_t instruction_alignment, longest_instruction;
    uint16_t call_lengths; /* Bit n is set if a call can be n bytes long. */
    bool has_modes;        /* Code pointers carry TS_MODE_POINTER_BIT. */
    uint64_t status_mode;  /* The status register's bit for that mode. */
    uint64_t address_mask; /* What is left of a user code pointer without its signature. */
    uint64_t kernel_bit;   /* In a pointer that has this bit, the others outside that mask are 1. */
    bool has_descriptors;  /* A function symbol or pointer leads to {entry, TOC}. */
    bool callee_may_pop;   /* Ordinary functions may take arguments off the stack. */

    uint8_t register_count;
    const char *const *register_names;
    uint8_t sp, frame_pointer;
    uint8_t link;          /* Or TS_NO_REGISTER, where a call pushes the return address. */
    uint8_t second_link;   /* One that save routines are called through, or TS_NO_REGISTER. */
    uint8_t table_pointer; /* Holds the TOC or global pointer throughout, or TS_NO_REGISTER. */
    uint8_t entry_pointer; /* Holds a function's own address on entry, or TS_NO_REGISTER. */
    uint8_t vector_length; /* A pseudo-register that never changes, or TS_NO_REGISTER. */
    uint64_t preserved;    /* The registers that a callee keeps by convention, without sp. */
    uint16_t red_zone;     /* Bytes below sp that signals leave alone. */
    struct ts_frame_record frame_record;

    struct ts_register_layout dwarf;  /* By DWARF number. */
    uint8_t dwarf_return_address;     /* The usual return address column. */
    struct ts_register_layout perf;   /* By bit of sample_regs_user. */
    struct ts_register_layout core;   /* NT_PRSTATUS, in core files and from ptrace. */
    struct ts_register_layout signal; /* In a signal frame, and in ucontext_t. */
    struct ts_system_calls system_calls;

    struct ts_linkage linkage;
    const struct ts_relocation_type *relocations; /* Ends with the number 0. */
    const struct ts_assembler *assembler;
};

/* A thread's registers, as far as they are known. */
struct ts_registers {
    uint64_t pc;
    uint64_t known; /* A bit for each valid value. */
    uint16_t mode;  /* Or TS_MODE_UNKNOWN. */
    uint64_t values[TS_MAX_REGISTERS];
};

/* The ABIs in this build, ending with NULL. */
extern const struct ts_abi *const ts_abis[];

/* NULL for one that this build does not have. */
const struct ts_abi *ts_abi_for_elf(unsigned machine, unsigned word_size, bool big_endian);
const struct ts_abi *ts_abi_named(const char *name);

/* The ABI that this code was compiled for. */
const struct ts_abi *ts_abi_native(void);

/* No register known. */
void ts_registers_init(struct ts_registers *registers, const struct ts_abi *abi);

/* Takes in word number `index` of a layout. */
void ts_registers_set_slot(struct ts_registers *registers, const struct ts_abi *abi,
                           const struct ts_register_layout *layout, unsigned index, uint64_t word);

/* Initialises from a layout's words in the target's form, as many as `size` bytes hold. */
void ts_registers_load(struct ts_registers *registers, const struct ts_abi *abi,
                       const struct ts_register_layout *layout, const void *bytes, size_t size);

/* Where a code pointer leads: without its signature, and with its mode bit taken as the mode. */
static inline struct ts_place ts_place_of_pointer(const struct ts_abi *abi, uint64_t pointer)
{
    uint16_t mode = abi->has_modes ? pointer & TS_MODE_POINTER_BIT : 0;
    pointer =
        pointer & abi->kernel_bit ? pointer | ~abi->address_mask : pointer & abi->address_mask;
    return (struct ts_place){pointer - mode, mode};
}

/* Whether a call leaves its return address in abi->link. */
static inline bool ts_has_link_register(const struct ts_abi *abi)
{
    return abi->link != TS_NO_REGISTER;
}

/* Whether a call pushes its return address instead. */
static inline bool ts_call_pushes_return(const struct ts_abi *abi)
{
    return !ts_has_link_register(abi);
}

/* Whether save routines are called through a link register of their own. */
static inline bool ts_has_second_link(const struct ts_abi *abi)
{
    return abi->second_link != TS_NO_REGISTER;
}

/* How far the caller's sp, the CFA, is above sp at a function's entry. */
static inline unsigned ts_abi_pushed_by_call(const struct ts_abi *abi)
{
    return ts_call_pushes_return(abi) ? abi->word_size : 0;
}
