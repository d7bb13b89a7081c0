/* SPDX-License-Identifier: BSD-2-Clause */
/* The plug-in's entry point, fi_prov_ini, which is its only exported symbol, and its clean-up. */
#include "api/compat.h"
#include "api/fabric.h"
#include "api/info_types.h"
#include "base/fd.h"
#include "base/gate.h"
#include "base/log.h"
#include "base/param.h"
#include "config.h"

FI_EXT_INI;

/* libfabric calls this at exit, when threads may still be inside zrndv. It frees nothing in use. */
static void cleanup(void)
{
	zrndv_log_close();
	zrndv_fd_cleanup();
}

/* libfabric calls this even if the user has chosen another provider, so it opens nothing. */
FI_EXT_INI
{
	if (zrndv_fd_init() || zrndv_gates_init())
		return NULL;
	zrndv_prov.version = FI_VERSION(ZRNDV_MAJOR, ZRNDV_MINOR);
	/* libfabric skips a provider that is older than the API version that a program asks for. */
	zrndv_prov.fi_version = zrndv_min(fi_version(), ZRNDV_NEWEST_API);
	zrndv_prov.getinfo = zrndv_getinfo_of_types;
	zrndv_prov.fabric = zrndv_fabric_open;
	zrndv_prov.cleanup = cleanup;
	zrndv_params_define();
	return &zrndv_prov;
}
