/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the files and links under /sys/class/net. */
#include "cm/sysfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"

enum { SHORT_PATH_MAX = 128 };

static const char *path_of(const char *iface, const char *file, char path[SHORT_PATH_MAX])
{
	snprintf(path, SHORT_PATH_MAX, "/sys/class/net/%s/%s", iface, file);
	return path;
}

bool zrndv_sysfs_read(const char *iface, const char *file, char *text, size_t size)
{
	char path[SHORT_PATH_MAX];
	ssize_t len = 0;
	int fd;

	/* Not ZRNDV_FD_OPEN: discovery calls this with that lock held, by cm/netlink.c. */
	do
		fd = open(path_of(iface, file, path), O_RDONLY | O_CLOEXEC);
	while (fd < 0 && errno == EMFILE && zrndv_fd_raise_limit());
	if (fd >= 0) {
		len = read(fd, text, size - 1);
		close(fd);
	}
	text[zrndv_max(len, 0)] = '\0';
	text[strcspn(text, "\n")] = '\0';
	return *text;
}

bool zrndv_sysfs_follow(const char *iface, const char *file, char target[PATH_MAX])
{
	char path[SHORT_PATH_MAX];

	return realpath(path_of(iface, file, path), target);
}
