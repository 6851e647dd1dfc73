# The dashboard's files go into the binary, with Chart.js. Without that, it has no plots and says so.

CHART_JS ?= $(wildcard /usr/share/javascript/chart.js/chart.min.js)
DASHBOARD_SOURCES := $(sort $(wildcard clients/dashboard/*))
DASHBOARD_FILES := $(SHARED_BUILD)/obj/dashboard.files

$(DASHBOARD_FILES): $(DASHBOARD_SOURCES) $(CHART_JS)
	@mkdir -p $(@D)
	@{ for file in $(DASHBOARD_SOURCES); do printf '%s\0' "$${file##*/}"; cat "$$file"; printf '\0'; done; \
	  printf 'chart.js\0'; cat $(or $(CHART_JS),/dev/null); printf '\0'; } >$@

DASHBOARD_BUILDS := $(addprefix $(BUILD)/obj/server/api/dashboard,.o .tidy)
$(DASHBOARD_BUILDS): $(DASHBOARD_FILES)
$(DASHBOARD_BUILDS): ALL_CPPFLAGS += -DDASHBOARD_FILES='"$(DASHBOARD_FILES)"'
