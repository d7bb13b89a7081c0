# Builds $(OUT)/fuzz, from the top of the tree. Without verbs, so that it touches no device.
src := prov/zrndv/src
provider := $(filter-out $(src)/nic/verbs/%,$(wildcard $(src)/*/*.c $(src)/nic/*/*.c)) \
	$(src)/nic/verbs/absent.c
harness := $(wildcard prov/zrndv/test/rig/*.c prov/zrndv/test/fuzz/*.c)
objects := $(patsubst %.c,$(OUT)/%.o,$(provider) $(harness))
wrapped := malloc calloc reallocarray aligned_alloc clock_gettime sched_yield \
	connect send sendmsg mmap munmap fallocate madvise process_vm_readv process_vm_writev

CC := clang
CPPFLAGS := -D_GNU_SOURCE -Iinclude -I$(src) -Iprov/zrndv/test -I$(CONFIG) \
	$(shell pkg-config --cflags libfabric libnl-route-3.0)
CFLAGS := -std=gnu11 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all \
	$(FUZZ_CFLAGS)

$(OUT)/fuzz: $(objects)
	$(CC) $(CFLAGS) -fsanitize=fuzzer -o $@ $^ $(wrapped:%=-Wl,--wrap=%) \
		$(shell pkg-config --libs libfabric libnl-route-3.0)

# Only the code that hears from a peer guides the search. Tracing comparisons would only slow
# it, since an input holds commands and not the bytes that are compared.
$(foreach layer,proto core cm nic,$(OUT)/$(src)/$(layer)/%.o): \
	guide := -fsanitize-coverage=inline-8bit-counters,pc-table

$(OUT)/%.o: %.c
	mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) $(guide) -MMD -MP -c -o $@ $<

-include $(objects:.o=.d)
