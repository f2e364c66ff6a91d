"""What each shop platform calls its columns. Names and patterns are of canonical names."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from rankloom.tables import Table, canonical


def header_of(table: Table, column: str) -> str:
    """The column's canonical name in the file, before `[columns]` renamed it."""
    return canonical(unicodedata.normalize("NFKC", table.spellings.get(column, column)))


@dataclass(frozen=True, kw_only=True)
class Platform:
    label: str
    signatures: tuple[str, ...]  # An export has all of the columns in one of these.
    has_ids: bool = False  # whether an export has an `id` column
    ids_are_skus: bool = False  # If so, they are a field too, which shoppers can search.
    synonyms: tuple[tuple[str, str], ...] = ()  # a column's old header, and its current one
    title: str
    sku: str = "sku"

    product: str  # the column in which a variant names its product
    has_product_rows: bool = False  # If not, a product is just the rows that name it.
    variant_list: str | None = None  # on a product's row: `sku=a,color=Red|sku=b,color=Blue`
    variant_visibility: str | None = None  # the `visibility` that the variants in such lists have
    own: str  # columns that a variant never inherits
    prose: tuple[str, ...] = ()  # columns in which a variant's text adds to its product's
    pictures: tuple[str, ...] = ()  # columns to which any row of a product may add a picture
    translation: str | None = None  # is filled in rows that repeat a product for another store

    option_pairs: tuple[str, str] | None = None  # the columns of an option's name and of its value
    options_are_lists: bool = False
    attribute_list: str | None = None  # `color=Red,material=Wool|Silk`

    hiding: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # column -> values that hide a row
    visibility: str | None = None  # the one of those that counts only on a product's own row

    lists: tuple[str, ...] = ()  # columns of items that are parted by commas
    paths: tuple[str, ...] = ()  # columns such as `Home > Kitchen`
    slashed: tuple[str, ...] = ()  # those that are written `Home/Kitchen`
    amounts: tuple[str, ...] = ()  # columns such as `15.00 USD`
    words: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # column -> word -> what it means
    escaped: tuple[str, ...] = ()  # columns in which a line break is written as \n
    marked: str = ""  # columns in which a leading apostrophe is only for spreadsheets
    local_dates: str = ""  # columns whose order of day and month depends on the shop's language
    stored: str  # columns of settings, which shoppers don't search for

    def column(self, table: Table, name: str | None) -> str | None:
        """The table's column of this name, under its old or current header, and whatever `[columns]` did."""
        pairs = ({canonical(old), canonical(current)} for old, current in self.synonyms)
        names = next((pair for pair in pairs if name in pair), {name})
        spelt = (each for each in table.columns if header_of(table, each) in names)
        return next(spelt, None) or next((each for each in table.columns if each in names), None)

    def wrote(self, table: Table) -> bool:
        names = {*table.columns, *(header_of(table, name) for name in table.columns)}
        return any(names.issuperset(signature.split()) for signature in self.signatures)


SHOPIFY = Platform(
    label="Shopify export",
    signatures=(
        "handle title option1_value",
        "handle title variant_sku",
        "handle title variant_price",
        "url_handle title option1_value",
        "url_handle title product_image_url",
        "url_handle title published_on_online_store",
    ),
    synonyms=(
        ("Handle", "URL handle"),
        ("Body (HTML)", "Description"),
        ("Published", "Published on online store"),
        ("Variant SKU", "SKU"),
        ("Variant Barcode", "Barcode"),
        ("Variant Barcode", "Barcodes"),
        ("Variant Price", "Price"),
        ("Variant Compare At Price", "Compare-at price"),
        ("Variant Grams", "Weight value (grams)"),
        ("Variant Inventory Qty", "Inventory quantity"),
        ("Image Src", "Product image URL"),
        ("Variant Image", "Variant image URL"),
    ),
    title="title",
    product="handle",
    own=r"variant_.*|sku|barcodes?|option\d_value|(compare_at_|unit_)?price.*|cost_per_item|inventory_.*"
    r"|weight_.*|tax_code|.*mpn\)?|.*\(variant\.metafields\..*",
    pictures=("image_src", "image_position", "image_alt_text"),
    option_pairs=("option{}_name", "option{}_value"),
    hiding={"status": ("draft", "archived", "unlisted"), "published": ("0",)},
    lists=("tags",),
    paths=("product_category",),
    marked=r"(variant_)?(sku|barcodes?)",
    stored=r"status|published.*|.*image.*|seo_.*|gift_card|cost_per_item|option\d_linked_to|included_/.*"
    r"|(variant_)?(inventory_(tracker|policy)|fulfillment_service|requires_shipping|taxable|tax_code)"
    r"|(variant_)?weight_unit.*|charge_tax|continue_selling.*|unit_price_.*|.*product_recommendation.*"
    r"|google_shopping_/_(?!gender|age_group|.*mpn).*",
)

WOOCOMMERCE = Platform(
    label="WooCommerce export",
    signatures=(
        "type published visibility_in_catalog",
        "type name regular_price parent",
        "type name attribute_1_value(s)",
    ),
    has_ids=True,
    title="name",
    product="parent",
    has_product_rows=True,
    own=r"sku|gtin.*|(regular|sale)_price|date_sale_price_.*",
    prose=("name", "short_description", "description"),
    option_pairs=("attribute_{}_name", "attribute_{}_value(s)"),
    options_are_lists=True,
    hiding={"published": ("0", "-1", "2"), "visibility_in_catalog": ("hidden", "catalog")},
    visibility="visibility_in_catalog",
    lists=("categories", "tags", "brands", "images"),
    paths=("categories",),
    words={"stock": {"parent": ""}, "tax_class": {"parent": ""}, "in_stock?": {"backorder": "1"}},
    escaped=("short_description", "description"),
    marked=r"published|stock|position|download_(limit|expiry_days)",
    stored=r"type|published|visibility_in_catalog|tax_.*|low_stock_amount|backorders_allowed\?|images"
    r"|sold_individually\?|allow_customer_reviews\?|purchase_note|shipping_class|download_.*|position"
    r"|grouped_products|upsells|cross_sells|external_url|button_text|attribute_\d+_.*|meta:.*",
)

MAGENTO = Platform(
    label="Magento export",
    signatures=(
        "sku name attribute_set_code",
        "sku name product_online",
        "sku name configurable_variations",
    ),
    title="name",
    product="parent_sku",
    has_product_rows=True,
    variant_list="configurable_variations",
    variant_visibility="Not Visible Individually",
    own=r"sku|qty|special_price.*|configurable_variation_labels",
    prose=("name", "short_description", "description"),
    translation="store_view_code",
    attribute_list="additional_attributes",
    hiding={"product_online": ("0", "2"), "visibility": ("not visible individually", "catalog")},
    visibility="visibility",
    lists=("categories",),
    paths=("categories",),
    slashed=("categories",),
    local_dates=r"(created|updated)_at|.*_(from|to)_date",
    stored=r"store_view_code|attribute_set_code|product_(type|websites|online|options_container)|visibility"
    r"|tax_class_name|url_(key|path)|meta_(title|description)|.*image.*|display_product_options_in|map_.*"
    r"|msrp_display.*|gift_.*|custom_(design.*|layout.*|options)|page_layout|use_config_.*|.*_qty|.*qty_.*"
    r"|allow_backorders|notify_on_stock_below|manage_stock|is_decimal_divided|website_id|deferred_stock.*"
    r"|(related|crosssell|upsell|associated)_(skus|position)|hide_from_product_page|bundle_.*|links_.*"
    r"|downloadable_.*|configurable_.*|(has|required)_options|quantity_and_stock_status|is_returnable",
)

GOOGLE = Platform(
    label="Google Merchant feed",
    signatures=("id title link item_group_id", "id title link image_link availability"),
    has_ids=True,
    ids_are_skus=True,
    title="title",
    product="item_group_id",
    own=r"(?!(title|description|brand|product_type|google_product_category)$).*",
    paths=("product_type",),
    amounts=("price", "sale_price"),
    stored=r".*link.*|.*shipping.*|ships_from.*|tax([._(].*)?|custom_label_\d|identifier_exists|ads_.*"
    r"|.*_destination|.*handling_time|sale_price_effective_date|unit_pricing_.*|installment.*|promotion_id"
    r"|cost_of_goods_sold|product_detail\.(section|attribute)_name|entry_id|guid|pause",
)

# The sheets of Chinese marketplaces have no fixed header, but name the title in one of these ways.
MARKETPLACE_TITLES = "商品标题", "宝贝标题", "产品标题", "产品名称", "商品名稱", "產品名稱", "商品名", "品名"

PLATFORMS = {"shopify": SHOPIFY, "woocommerce": WOOCOMMERCE, "magento": MAGENTO, "google": GOOGLE}
