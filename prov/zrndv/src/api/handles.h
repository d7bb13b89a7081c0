/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The process's record of open fabrics and domains. fi_getinfo consults it to check the handles in
 * a program's hints, and to put those of open objects into its answer.
 */
#ifndef ZRNDV_API_HANDLES_H
#define ZRNDV_API_HANDLES_H

#include <net/if.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include <rdma/fabric.h>

#include "base/base.h"

struct zrndv_fabric {
	struct fid_fabric fid;
	atomic_size_t users;	      /* its open domains and EQs */
	unsigned int fork_generation; /* tells if a forked child has inherited it; see fork.h */
	TAILQ_ENTRY(zrndv_fabric) entry;
};

/* The attributes that a domain was opened with. */
struct zrndv_domain_record {
	struct fid_domain *fid;
	struct fid_fabric *fabric;
	char name[IF_NAMESIZE]; /* "" if the program gave none */
	uint32_t addr_format;
	enum fi_ep_type ep_type;
	enum fi_threading threading;
	enum fi_progress progress;
	int mr_mode;
	/* It has FI_REMOTE_COMM, but a loopback address, which no other host can reach. */
	bool remote_comm_on_loopback;
};

void zrndv_fabric_add(struct zrndv_fabric *fabric);
void zrndv_fabric_remove(struct zrndv_fabric *fabric);

/* A domain is on record from the end of fi_domain to the start of its fi_close. */
int zrndv_fabric_add_domain(struct fid_fabric *fabric, struct fid_domain *fid,
			    const struct fi_info *info);
void zrndv_fabric_remove_domain(struct fid_domain *fid);

/*
 * The look-ups below never dereference the handles that they are given, since a program may
 * have closed those. They skip the objects that a forked child has inherited.
 */

/* Returns `wanted` if it is an open fabric, or else NULL. For NULL, the oldest open fabric. */
struct fid_fabric *zrndv_fabric_find(const struct fid_fabric *wanted);

/* Copies the record of an open domain. False if `fid` is not one. */
bool zrndv_fabric_find_domain(const struct fid_domain *fid, struct zrndv_domain_record *record);

/* The same for the domain that was opened first, among those for which `fits` is true. */
bool zrndv_fabric_first_domain(bool (*fits)(const struct zrndv_domain_record *, const void *arg),
			       const void *arg, struct zrndv_domain_record *record);

#endif
