/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads this process's memory, descriptors and shared-memory mappings from /proc. */
#include "harness/usage.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

enum { LINE_MAX_LEN = 512 };

static FILE *open_proc(const char *path)
{
	FILE *file = fopen(path, "re");

	if (!file)
		ft_fail("%s: %s", path, strerror(errno));
	return file;
}

size_t ft_status(const char *field)
{
	FILE *status = open_proc("/proc/self/status");
	char line[LINE_MAX_LEN];
	size_t value = SIZE_MAX;

	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, field, strlen(field)))
			value = strtoull(line + strlen(field), NULL, 10);
	fclose(status);
	if (value == SIZE_MAX)
		ft_skip("/proc/self/status has no %s", field);
	return value;
}

#ifdef __SANITIZE_ADDRESS__
/* AddressSanitizer pads each block and holds freed ones back, so ask it instead. */
size_t __sanitizer_get_current_allocated_bytes(void);
#define private_memory() __sanitizer_get_current_allocated_bytes()
#else
#define private_memory() (ft_status("RssAnon:") * FT_KIB)
#endif

size_t ft_segments(void (*visit)(char *start, size_t len))
{
	FILE *maps = open_proc("/proc/self/maps");
	char line[LINE_MAX_LEN], *start, *end, writable;
	size_t count = 0;

	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "/memfd:zrndv") ||
		    sscanf(line, "%p-%p r%c", (void **)&start, (void **)&end, &writable) != 3)
			continue;
		count++;
		if (visit && writable == 'w')
			visit(start, end - start);
	}
	fclose(maps);
	return count;
}

size_t ft_descriptors(void (*visit)(int fd))
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	if (!folder)
		ft_fail("/proc/self/fd: %s", strerror(errno));
	for (struct dirent *entry; (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] == '.' || fd == dirfd(folder))
			continue;
		count++;
		if (visit)
			visit(fd);
	}
	closedir(folder);
	return count;
}

struct ft_usage ft_usage(void)
{
	return (struct ft_usage){ private_memory() + ft_status("RssShmem:") * FT_KIB,
				  ft_descriptors(NULL), ft_segments(NULL) };
}
