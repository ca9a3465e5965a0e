/* QEMU 7 plugin: the cycles that a chip's memory system adds between two addresses. Its parameters are the keys of a
   board's [memory]. Reads "address size cycles refill" rows, in order, from clock.txt, and writes
   "address fetch data unaligned" rows to stalls.txt. RAM has no wait states, and the caches start empty. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "plugin.h"

int qemu_plugin_version = 1;

enum { NONE = -1, RUN_AHEAD = 2 }; /* words that the core fetches ahead of the one it executes */

struct instruction {
    int64_t address, size, cycles, refill, fetch, data, unaligned;
};
struct line {
    int64_t tag, used;
    uint64_t filled; /* a bit for each flash word */
};
struct cache {
    int64_t sets, ways, words;
    struct line *lines;
};

static struct instruction *program;
static size_t length;
static int64_t on_address, off_address, flash_start, flash_end, fetch_bytes, width, wait, prefetch;
static struct cache code_cache, own_data_cache, *data_cache;
static int counting;

/* Times are in cycles. `now` is when the present instruction starts, with its stalls so far. */
static int64_t now, flash_free, fetch_free, bus_free, started[RUN_AHEAD];
static int64_t fetched = NONE, current = NONE, ahead = NONE, ahead_ready;
static const struct instruction *previous;

static int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
static int in_flash(int64_t address) { return flash_start <= address && address < flash_end; }

/* Whether a flash word is cached. With `keep`, it is from now on, in place of the least recently used line. */
static int cached(struct cache *cache, int64_t word, int keep)
{
    static int64_t uses;
    if (!cache->sets) return 0;
    int64_t tag = word / cache->words;
    uint64_t bit = 1ull << word % cache->words;
    struct line *set = cache->lines + tag % cache->sets * cache->ways, *line = set;
    for (struct line *way = set; way < set + cache->ways && line->tag != tag; way++)
        if (way->tag == tag || way->used < line->used) line = way;
    uint64_t filled = line->tag == tag ? line->filled : 0;
    if (keep) *line = (struct line){tag, ++uses, filled | bit};
    return (filled & bit) != 0;
}

/* The flash serves one read at a time, for code and data alike, and we guess that it never abandons a prefetch.
   Each of these returns the time when its word arrives. */
static int64_t read_flash(int64_t time) { return flash_free = max(time, flash_free) + wait + 1; }

static int64_t read_data(int64_t address, int64_t time)
{
    return in_flash(address) && !cached(data_cache, address / width, 1) ? read_flash(time) : time + 1;
}

static int64_t read_code(int64_t address, int64_t time)
{
    int64_t word = address / width, ready = time + 1;
    if (!in_flash(address) || word == current) return ready;
    if (!cached(&code_cache, word, 1)) ready = word == ahead ? max(ready, ahead_ready) : read_flash(time);
    current = word;
    if (prefetch && ahead != word + 1 && !cached(&code_cache, word + 1, 0)) {
        ahead = word + 1;
        ahead_ready = read_flash(ready - 1);
    }
    return ready;
}

/* The core fetches a word at a time, so slow and short instructions hide part of a wait. */
static void fetch(struct instruction *instruction)
{
    while (fetched < (instruction->address + instruction->size - 1) / fetch_bytes) {
        int64_t *room = &started[++fetched % RUN_AHEAD], time = max(fetch_free, *room);
        fetch_free = read_code(fetched * fetch_bytes, time < now ? time : now - 1);
        instruction->fetch += max(fetch_free - now, 0);
        *room = now = max(fetch_free, now);
    }
}

static void on_run(unsigned cpu, void *data)
{
    struct instruction *instruction = data;
    if (instruction->address == on_address) counting = 1, previous = NULL;
    if (instruction->address == off_address) counting = 0;
    if (!counting) return;
    if (previous) now += previous->cycles;
    if (bus_free > now) bus_free = now; /* a wide bus moves several of QEMU's accesses at once */
    if (!previous || previous->address + previous->size != instruction->address) {
        int64_t refill = previous ? previous->refill : instruction->refill;
        now += refill;
        fetch_free = refill ? now : now - RUN_AHEAD; /* a branch that costs nothing was foreseen */
        fetched = instruction->address / fetch_bytes - 1;
        if (!refill) started[0] = started[1] = fetch_free;
    }
    fetch(instruction);
    previous = instruction;
}

/* An unaligned access is a transfer for each aligned piece: Cortex-M4 Technical Reference Manual, 3.3.2. */
static void on_access(unsigned cpu, uint32_t access, uint64_t address, void *data)
{
    struct instruction *instruction = data;
    if (!counting) return;
    int64_t size = 1 << qemu_plugin_mem_size_shift(access), extra = -((size + 3) / 4);
    for (int64_t piece; size; address += piece, size -= piece, extra++) {
        for (piece = 4; piece > size || address % piece;) piece /= 2;
        int64_t time = max(now, bus_free);
        bus_free = read_data(address, time);
        instruction->data += bus_free - time - 1;
        now += bus_free - time - 1;
    }
    instruction->unaligned += extra;
    now += extra;
}

static int by_address(const void *key, const void *entry)
{
    int64_t a = *(const int64_t *)key, b = ((const struct instruction *)entry)->address;
    return (a > b) - (a < b);
}

static void on_translate(uint64_t id, void *tb)
{
    for (size_t n = 0; n < qemu_plugin_tb_n_insns(tb); n++) {
        void *insn = qemu_plugin_tb_get_insn(tb, n);
        int64_t address = qemu_plugin_insn_vaddr(insn);
        struct instruction *instruction = bsearch(&address, program, length, sizeof *program, by_address);
        if (!instruction) continue; /* the machine's boot code */
        qemu_plugin_register_vcpu_insn_exec_cb(insn, on_run, 0, instruction);
        qemu_plugin_register_vcpu_mem_cb(insn, on_access, 0, LOADS_AND_STORES, instruction);
    }
}

static void on_quit(uint64_t id, void *data)
{
    FILE *file = fopen("stalls.txt", "w");
    for (struct instruction *i = program; i < program + length; i++)
        if (i->fetch || i->data || i->unaligned)
            fprintf(file, "%ld %ld %ld %ld\n", i->address, i->fetch, i->data, i->unaligned);
    fclose(file);
}

static int64_t argument(int argc, char **argv, const char *name)
{
    size_t n = strlen(name);
    while (argc--)
        if (!strncmp(argv[argc], name, n) && argv[argc][n] == '=') return atoll(argv[argc] + n + 1);
    fprintf(stderr, "stalls.c: no value for %s\n", name);
    exit(1);
}

static struct cache new_cache(int64_t size, int64_t line, int64_t ways)
{
    if (size < line) return (struct cache){0};
    if (ways > size / line) ways = size / line;
    return (struct cache){size / line / ways, ways, max(line / width, 1), calloc(size / line, sizeof(struct line))};
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
#define GET(name) argument(argc, argv, #name)
    on_address = GET(on), off_address = GET(off), flash_start = GET(flash_start), flash_end = GET(flash_end);
    fetch_bytes = GET(fetch_bytes), width = GET(read_bytes), wait = GET(wait_states), prefetch = GET(prefetch);
    code_cache = new_cache(GET(cache_bytes), GET(line_bytes), GET(cache_ways));
    own_data_cache = new_cache(GET(data_cache_bytes), GET(line_bytes), GET(data_cache_bytes) / GET(line_bytes));
    data_cache = GET(unified_cache) ? &code_cache : &own_data_cache;

    FILE *file = fopen("clock.txt", "r");
    struct instruction i = {0};
    while (fscanf(file, "%ld %ld %ld %ld", &i.address, &i.size, &i.cycles, &i.refill) == 4) {
        program = realloc(program, ++length * sizeof *program);
        program[length - 1] = i;
    }
    fclose(file);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    qemu_plugin_register_atexit_cb(id, on_quit, NULL);
    return 0;
}
