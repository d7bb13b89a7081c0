/* SPDX-License-Identifier: BSD-2-Clause */
/* The list of open fabrics and the table of open domains, and the look-ups in them. */
#include "api/handles.h"

#include <stdio.h>

#include "api/addresses.h"
#include "base/fd.h"
#include "base/hash.h"

struct open_domain {
	struct zrndv_domain_record record;
	unsigned int fork_generation;
	UT_hash_handle hh;
};

/*
 * Both are in the order of opening. zrndv_fd_lock guards them: fork waits for that lock, so a child
 * never inherits a list in the middle of a change.
 */
static TAILQ_HEAD(, zrndv_fabric) fabrics = TAILQ_HEAD_INITIALIZER(fabrics);
static struct open_domain *domains; /* by record.fid */

static bool has_remote_comm_on_loopback(const struct zrndv_hints *hints)
{
	struct zrndv_name source;

	return zrndv_hints_caps(hints) & FI_REMOTE_COMM &&
	       !zrndv_name_read(zrndv_format_plain(hints->addr_format), hints->info->src_addr,
				hints->info->src_addrlen, &source) &&
	       zrndv_ip_is_loopback(&source.ip);
}

void zrndv_fabric_add(struct zrndv_fabric *fabric)
{
	zrndv_fd_lock();
	TAILQ_INSERT_TAIL(&fabrics, fabric, entry);
	zrndv_fd_unlock();
}

void zrndv_fabric_remove(struct zrndv_fabric *fabric)
{
	assert(!fabric->users);
	zrndv_fd_lock();
	TAILQ_REMOVE(&fabrics, fabric, entry);
	zrndv_fd_unlock();
}

int zrndv_fabric_add_domain(struct fid_fabric *fabric, struct fid_domain *fid,
			    const struct fi_info *info)
{
	struct zrndv_hints hints = zrndv_hints_of(info);
	struct open_domain *domain = calloc(1, sizeof(*domain));
	bool added;

	if (!domain)
		return -FI_ENOMEM;
	domain->fork_generation = zrndv_fork_generation();
	domain->record = (struct zrndv_domain_record){
		.fid = fid,
		.fabric = fabric,
		.addr_format = hints.addr_format,
		.ep_type = hints.ep->type,
		.threading = hints.domain->threading,
		.progress = hints.domain->data_progress,
		.mr_mode = hints.domain->mr_mode,
		.remote_comm_on_loopback = has_remote_comm_on_loopback(&hints),
	};
	snprintf(domain->record.name, IF_NAMESIZE, "%s",
		 hints.domain_name ? hints.domain_name : "");
	zrndv_fd_lock();
	HASH_ADD_PTR(domains, record.fid, domain);
	added = zrndv_hash_added(domain);
	zrndv_fd_unlock();
	if (!added)
		free(domain);
	return added ? 0 : -FI_ENOMEM;
}

void zrndv_fabric_remove_domain(struct fid_domain *fid)
{
	struct open_domain *domain;

	zrndv_fd_lock();
	HASH_FIND_PTR(domains, &fid, domain);
	if (domain)
		HASH_DELETE(hh, domains, domain);
	zrndv_fd_unlock();
	free(domain);
}

struct fid_fabric *zrndv_fabric_find(const struct fid_fabric *wanted)
{
	struct zrndv_fabric *fabric;

	zrndv_fd_lock();
	TAILQ_FOREACH(fabric, &fabrics, entry)
		if (fabric->fork_generation == zrndv_fork_generation() &&
		    (!wanted || wanted == &fabric->fid))
			break;
	zrndv_fd_unlock();
	return fabric ? &fabric->fid : NULL;
}

static bool copy_record(const struct open_domain *domain, struct zrndv_domain_record *record)
{
	if (!domain || domain->fork_generation != zrndv_fork_generation())
		return false;
	*record = domain->record;
	return true;
}

bool zrndv_fabric_find_domain(const struct fid_domain *fid, struct zrndv_domain_record *record)
{
	struct open_domain *domain;
	bool found;

	zrndv_fd_lock();
	HASH_FIND_PTR(domains, &fid, domain);
	found = copy_record(domain, record);
	zrndv_fd_unlock();
	return found;
}

bool zrndv_fabric_first_domain(bool (*fits)(const struct zrndv_domain_record *, const void *arg),
			       const void *arg, struct zrndv_domain_record *record)
{
	bool found = false;

	zrndv_fd_lock();
	for (const struct open_domain *domain = domains; domain && !found; domain = domain->hh.next)
		found = fits(&domain->record, arg) && copy_record(domain, record);
	zrndv_fd_unlock();
	return found;
}
