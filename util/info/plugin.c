/* SPDX-License-Identifier: BSD-2-Clause */
/* Which libfabric this is, whether it loads the plug-in, and whether programs would choose it. */
#include "config.h"

#include <dlfcn.h>
#include <err.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fabric.h>

#include "info/check.h"
#include "info/finding.h"

#define PLUGIN "libzrndv-fi.so"

struct search {
	const char *file;
	char *path;
};

static int note_library(struct dl_phdr_info *library, size_t size, void *arg)
{
	const char *slash = strrchr(library->dlpi_name, '/');
	struct search *search = arg;

	if (!slash || strncmp(slash + 1, search->file, strlen(search->file)))
		return 0;
	return snprintf(search->path, PATH_MAX, "%s", library->dlpi_name);
}

static bool find_loaded(const char *file, char path[PATH_MAX])
{
	*path = '\0';
	return dl_iterate_phdr(note_library, &(struct search){ file, path });
}

/* 0 if libfabric does not list zrndv. */
static uint32_t listed_version(void)
{
	struct fi_info *list = NULL;
	uint32_t version = 0;

	fi_getinfo(FI_VERSION(1, 17), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &list);
	for (const struct fi_info *info = list; info; info = info->next)
		if (!strcmp(info->fabric_attr->prov_name, "zrndv"))
			version = info->fabric_attr->prov_version;
	fi_freeinfo(list);
	return version;
}

/* Reports a copy of the plug-in in these folders that does not load, if there is one. */
static bool explain_broken(const char *folders)
{
	char list[4 * PATH_MAX], path[PATH_MAX];

	/* libfabric 2 takes a leading @ or + as a way of searching. */
	snprintf(list, sizeof(list), "%s", folders + strspn(folders, "@+"));
	for (char *rest = list, *folder; (folder = strsep(&rest, ":"));) {
		snprintf(path, sizeof(path), "%s/" PLUGIN, folder);
		if (access(path, F_OK) || dlopen(path, RTLD_NOW))
			continue;
		finding("plug-in", FINDING_FAILED,
			"install what it lacks, or build zrndv again on this host",
			"it does not load: %s", dlerror());
		return true;
	}
	return false;
}

/* In a child, as libfabric looks for plug-ins only once. */
static bool is_found(void)
{
	pid_t pid = fork();
	int status;

	if (!pid)
		_exit(!listed_version());
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		err(EXIT_UNUSABLE, "cannot run a process");
	return !status;
}

/* Returns whether there is a copy to go on with: the one that was installed with this program. */
static bool explain_missing(char *libfabric)
{
	const char *folders = getenv("FI_PROVIDER_PATH");
	const char *searched = folders ? "FI_PROVIDER_PATH" : "its own folder";
	char own[PATH_MAX];

	snprintf(own, sizeof(own), "%s/libfabric", dirname(libfabric));
	folders = folders ? folders : own;
	if (explain_broken(folders))
		return false;
	if (access(PLUGIN_DIR "/" PLUGIN, F_OK)) {
		finding("plug-in", FINDING_FAILED,
			"install zrndv, or add the folder of " PLUGIN " to FI_PROVIDER_PATH",
			"libfabric finds no usable " PLUGIN " in %s (%s)", searched, folders);
		return false;
	}
	if (explain_broken(PLUGIN_DIR))
		return false;
	finding("search", FINDING_WARNING,
		"add " PLUGIN_DIR " to FI_PROVIDER_PATH, as zrndv_run and zrndv's module do",
		"libfabric finds no usable " PLUGIN " in %s (%s)", searched, folders);
	return !setenv("FI_PROVIDER_PATH", PLUGIN_DIR, 1);
}

/* As libfabric reads it: names in any case between commas, with no spaces, and ^ to exclude. */
static bool filter_allows(const char *filter)
{
	bool excludes = *filter == '^';

	for (const char *name = filter + excludes; *name; name += *name == ',') {
		size_t len = strcspn(name, ",");

		if (len == strlen("zrndv") && !strncasecmp(name, "zrndv", len))
			return !excludes;
		name += len;
	}
	return excludes;
}

static void check_selection(const char *filter)
{
	static const char cure[] = "set FI_PROVIDER=zrndv, or start MPI jobs with zrndv_run";

	if (!filter)
		finding("selection", FINDING_NOTE, cure,
			"FI_PROVIDER is not set, so programs try other providers first");
	else if (!filter_allows(filter))
		finding("selection", FINDING_FAILED, cure, "FI_PROVIDER=\"%s\" shuts zrndv out",
			filter);
	else if (strcasecmp(filter, "zrndv"))
		finding("selection", FINDING_NOTE, cure,
			"FI_PROVIDER=\"%s\" lets programs try other providers first", filter);
	else
		finding("selection", FINDING_OK, NULL, "FI_PROVIDER=%s", filter);
}

static bool load(void)
{
	uint32_t version = listed_version();
	char path[PATH_MAX], theirs[32];
	int len = snprintf(theirs, sizeof(theirs), "%u.%u.", FI_MAJOR(version), FI_MINOR(version));
	bool same = !strncmp(theirs, PACKAGE_VERSION, len);

	if (!version || !find_loaded(PLUGIN, path)) {
		finding("plug-in", FINDING_FAILED, "FI_LOG_LEVEL=info shows why",
			"libfabric does not accept it");
		return false;
	}
	finding("plug-in", same ? FINDING_OK : FINDING_WARNING,
		same ? NULL :
		       "zrndv_info is " PACKAGE_VERSION "; remove the copy that you do not want",
		"%.*s, %s", len - 1, theirs, path);
	return true;
}

bool check_plugin(void)
{
	const char *given = getenv("FI_PROVIDER");
	char *filter = given && *given ? strdup(given) : NULL;
	char libfabric[PATH_MAX];
	uint32_t version = fi_version();
	bool loaded;

	find_loaded("libfabric.so", libfabric);
	finding("libfabric", FINDING_OK, NULL, "%u.%u, %s (zrndv was built on %d.%d)",
		FI_MAJOR(version), FI_MINOR(version), libfabric, FI_MAJOR_VERSION,
		FI_MINOR_VERSION);
	/* Run the remaining checks as if FI_PROVIDER had been corrected. */
	setenv("FI_PROVIDER", "zrndv", 1);
	loaded = (is_found() || explain_missing(libfabric)) && load();
	check_selection(filter);
	free(filter);
	return loaded;
}
