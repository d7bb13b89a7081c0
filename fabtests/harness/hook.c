/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Implements ft_hook by rewriting the plug-in's global offset table, so that the plug-in under test
 * needs no special build.
 */
#include "harness/hook.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/harness.h"

static int find_plugin(struct dl_phdr_info *object, size_t size, void *found)
{
	if (!strstr(object->dlpi_name, "libzrndv-fi"))
		return 0;
	*(struct dl_phdr_info *)found = *object;
	return 1;
}

/* The loader has made the addresses among these values absolute. */
static uintptr_t dynamic_value(const struct dl_phdr_info *plugin, Elf64_Sxword tag)
{
	const Elf64_Phdr *segment = plugin->dlpi_phdr;
	const Elf64_Dyn *entry;

	while (segment->p_type != PT_DYNAMIC)
		segment++;
	entry = (const Elf64_Dyn *)(plugin->dlpi_addr + segment->p_vaddr);
	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_un.d_val;
}

static bool redirect(const struct dl_phdr_info *plugin, Elf64_Sxword table, Elf64_Sxword size,
		     const char *name, void *replacement)
{
	const Elf64_Rela *slots = (const Elf64_Rela *)dynamic_value(plugin, table);
	const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_value(plugin, DT_SYMTAB);
	const char *names = (const char *)dynamic_value(plugin, DT_STRTAB);
	uintptr_t page = getpagesize();
	bool found = false;

	for (size_t i = 0; i < dynamic_value(plugin, size) / sizeof(*slots); i++) {
		uintptr_t slot = plugin->dlpi_addr + slots[i].r_offset;

		if (strcmp(names + symbols[ELF64_R_SYM(slots[i].r_info)].st_name, name))
			continue;
		FT_SYS(mprotect((void *)(slot & -page), page, PROT_READ | PROT_WRITE));
		*(void **)slot = replacement;
		found = true;
	}
	return found;
}

bool ft_hook(const char *name, void *replacement)
{
	struct dl_phdr_info plugin;
	bool called, pointed_to;

	if (!dl_iterate_phdr(find_plugin, &plugin))
		ft_fail("the plug-in is not loaded");
	called = redirect(&plugin, DT_JMPREL, DT_PLTRELSZ, name, replacement);
	pointed_to = redirect(&plugin, DT_RELA, DT_RELASZ, name, replacement);
	return called || pointed_to;
}
