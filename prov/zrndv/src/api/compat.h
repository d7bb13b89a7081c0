/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What lets one binary, built with the headers of libfabric 1.17, run in both 1.17 and 2.x.
 * Structures such as fi_domain_attr have grown since 1.17, so zrndv never allocates or copies one
 * that belongs to the library or the program by its own idea of the size.
 */
#ifndef ZRNDV_API_COMPAT_H
#define ZRNDV_API_COMPAT_H

#include <rdma/fi_domain.h>

#include "base/base.h"

#define ZRNDV_NEWEST_API FI_VERSION(2, 0xffff)

/*
 * Whether the program asked for API 1.0 to 1.4. There mr_mode is an enum, an error entry ends
 * before err_data_size, and fi_mr_attr before auth_key_size. Version 0 names no release: Intel MPI
 * passes it to list the providers, and an fi_fabric_attr that was filled in by hand has it.
 */
static inline bool zrndv_api_before_1_5(uint32_t version)
{
	return version >= FI_VERSION(1, 0) && version < FI_VERSION(1, 5);
}

/* The values of FI_MR_BASIC and so on, whose names only some versions of the headers have. */
#define ZRNDV_MR_BASIC 1
#define ZRNDV_MR_SCALABLE 2
#define ZRNDV_PROGRESS_CONTROL_UNIFIED 3
#define ZRNDV_SOCKADDR_IP 17

#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) > FI_VERSION(1, 17)
/* Newer headers would bind these two to symbol versions that libfabric 1.17 lacks. */
__asm__(".symver fi_dupinfo, fi_dupinfo@FABRIC_1.3");
__asm__(".symver fi_freeinfo, fi_freeinfo@FABRIC_1.3");
#endif

/* struct fi_ops_av as it is since 1.20. The calls that came later than 1.17 check `size`. */
#define ZRNDV_AV_CALL(name) __typeof__(((struct fi_ops_av *)NULL)->name) name
struct zrndv_ops_av {
	size_t size;
	ZRNDV_AV_CALL(insert);
	ZRNDV_AV_CALL(insertsvc);
	ZRNDV_AV_CALL(insertsym);
	ZRNDV_AV_CALL(remove);
	ZRNDV_AV_CALL(lookup);
	ZRNDV_AV_CALL(straddr);
	int (*av_set)(void), (*insert_auth_key)(void), (*lookup_auth_key)(void);
	int (*set_user_id)(struct fid_av *av, fi_addr_t addr, fi_addr_t user_id, uint64_t flags);
};

_Static_assert(offsetof(struct zrndv_ops_av, av_set) == offsetof(struct fi_ops_av, av_set),
	       "the table has changed");

/* What follows `tclass` in fi_domain_attr, if the running library is new enough. */
struct zrndv_domain_tail {
	size_t max_ep_auth_key;			     /* 1.20 */
	uint32_t max_group_id;			     /* 2.0 */
	uint64_t max_cntr_value, max_err_cntr_value; /* 2.5 */
};

#define ZRNDV_DOMAIN_TAIL_AT (offsetof(struct fi_domain_attr, tclass) + sizeof(size_t))

#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 20)
_Static_assert(offsetof(struct fi_domain_attr, max_ep_auth_key) == ZRNDV_DOMAIN_TAIL_AT,
	       "the tail has moved");
#endif

/*
 * Whether `attr` asks for a feature in the tail, none of which zrndv offers. Use it only on the
 * hints of fi_getinfo: libfabric has copied those into a structure of its own full size.
 */
static inline bool zrndv_asks_newer_features(const struct fi_domain_attr *attr)
{
	const struct zrndv_domain_tail *tail =
		(const void *)((const char *)attr + ZRNDV_DOMAIN_TAIL_AT);

	return (fi_version() >= FI_VERSION(1, 20) && tail->max_ep_auth_key) ||
	       (fi_version() >= FI_VERSION(2, 0) && tail->max_group_id);
}

/* `attr` must come from fi_allocinfo, so that it has the size of the running library's. */
static inline void zrndv_fill_domain_tail(struct fi_domain_attr *attr)
{
	struct zrndv_domain_tail *tail = (void *)((char *)attr + ZRNDV_DOMAIN_TAIL_AT);

	if (fi_version() >= FI_VERSION(2, 5))
		tail->max_cntr_value = tail->max_err_cntr_value = UINT64_MAX;
}

#endif
