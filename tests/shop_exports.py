"""Made-up shops, under the full headers that each platform exports."""

import csv
from xml.sax.saxutils import escape

SHOPIFY = (
    "Handle,Title,Body (HTML),Vendor,Product Category,Type,Tags,Published,Option1 Name,Option1 Value,"
    "Option2 Name,Option2 Value,Option3 Name,Option3 Value,Variant SKU,Variant Grams,"
    "Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,Variant Fulfillment Service,"
    "Variant Price,Variant Compare At Price,Variant Requires Shipping,Variant Taxable,Variant Barcode,"
    "Image Src,Image Position,Image Alt Text,Gift Card,SEO Title,SEO Description,"
    "Google Shopping / Google Product Category,Google Shopping / Gender,Google Shopping / Age Group,"
    "Google Shopping / MPN,Google Shopping / Condition,Google Shopping / Custom Product,"
    "Google Shopping / Custom Label 0,Variant Image,Variant Weight Unit,Variant Tax Code,Cost per item,"
    "Included / International,Price / International,Compare At Price / International,Status"
)
SHOPIFY_CURRENT = (
    "Title,URL handle,Description,Vendor,Product category,Type,Tags,Published on online store,Status,SKU,"
    "Barcode,Option1 name,Option1 value,Option1 Linked To,Option2 name,Option2 value,Option2 Linked To,"
    "Option3 name,Option3 value,Option3 Linked To,Price,Compare-at price,Cost per item,Charge tax,Tax code,"
    "Unit price total measure,Unit price total measure unit,Unit price base measure,"
    "Unit price base measure unit,Inventory tracker,Inventory quantity,Continue selling when out of stock,"
    "Weight value (grams),Weight unit for display,Requires shipping,Fulfillment service,Product image URL,"
    "Image position,Image alt text,Variant image URL,Gift card,SEO title,SEO description,"
    "Color (product.metafields.shopify.color-pattern),Google Shopping / Google product category,"
    "Google Shopping / Gender,Google Shopping / Age group,Google Shopping / Manufacturer part number (MPN),"
    "Google Shopping / Condition,Google Shopping / Custom product,Google Shopping / Custom label 0"
)
_CURRENT_NAMES = {
    "handle": "url handle",
    "body (html)": "description",
    "published": "published on online store",
    "variant grams": "weight value (grams)",
    "variant inventory qty": "inventory quantity",
    "variant inventory policy": "continue selling when out of stock",
    "variant compare at price": "compare-at price",
    "variant taxable": "charge tax",
    "variant weight unit": "weight unit for display",
    "image src": "product image url",
}
WOOCOMMERCE = (
    'ID,Type,SKU,"GTIN, UPC, EAN, or ISBN",Name,Published,Is featured?,Visibility in catalog,'
    "Short description,Description,Date sale price starts,Date sale price ends,Tax status,Tax class,"
    "In stock?,Stock,Low stock amount,Backorders allowed?,Sold individually?,Weight (kg),Length (cm),"
    "Width (cm),Height (cm),Allow customer reviews?,Purchase note,Sale price,Regular price,"
    "Categories,Tags,Shipping class,Images,Download limit,Download expiry days,Parent,Grouped products,"
    "Upsells,Cross-sells,"
    "External URL,Button text,Position,Brands,Attribute 1 name,Attribute 1 value(s),Attribute 1 visible,"
    "Attribute 1 global,Attribute 2 name,Attribute 2 value(s),Attribute 2 visible,Attribute 2 global"
)
MAGENTO = (
    "sku,store_view_code,attribute_set_code,product_type,categories,product_websites,name,description,"
    "short_description,weight,product_online,tax_class_name,visibility,price,special_price,"
    "special_price_from_date,special_price_to_date,url_key,meta_title,meta_keywords,meta_description,"
    "base_image,base_image_label,small_image,small_image_label,thumbnail_image,thumbnail_image_label,"
    "swatch_image,swatch_image_label,created_at,updated_at,new_from_date,new_to_date,"
    "display_product_options_in,map_price,msrp_price,map_enabled,gift_message_available,custom_design,"
    "custom_design_from,custom_design_to,custom_layout_update,page_layout,product_options_container,"
    "msrp_display_actual_price_type,country_of_manufacture,additional_attributes,qty,out_of_stock_qty,"
    "use_config_min_qty,is_qty_decimal,allow_backorders,use_config_backorders,min_cart_qty,"
    "use_config_min_sale_qty,max_cart_qty,use_config_max_sale_qty,is_in_stock,notify_on_stock_below,"
    "use_config_notify_stock_qty,manage_stock,use_config_manage_stock,use_config_qty_increments,"
    "qty_increments,use_config_enable_qty_inc,enable_qty_increments,is_decimal_divided,website_id,"
    "related_skus,related_position,crosssell_skus,crosssell_position,upsell_skus,upsell_position,"
    "additional_images,additional_image_labels,hide_from_product_page,custom_options,bundle_price_type,"
    "bundle_sku_type,bundle_price_view,bundle_weight_type,bundle_values,bundle_shipment_type,associated_skus,"
    "configurable_variations,configurable_variation_labels"
)
GOOGLE = (
    "id,title,description,link,image_link,additional_image_link,availability,price,sale_price,brand,gtin,mpn,"
    "condition,google_product_category,product_type,item_group_id,color,size,gender,age_group,"
    "shipping_weight,custom_label_0"
)
CDN = "https://cdn.example.com"
APRON = "<p>Washed <strong>linen</strong>, with two deep pockets for the kitchen and the garden.</p>"
MUG = "<p>A heavy mug that is thrown by hand, and keeps your coffee warm.</p>"
THROW = "<p>A soft blanket for the sofa, woven from the wool of our own sheep.</p>"


def _rows(header, rows):
    """Each row under every column. Its keys are in lower case, with `_` for a space if they like."""
    names = next(csv.reader([header]))
    keys = {name: name.lower().replace("_", " ") for name in names}
    rows = [{key.replace("_", " "): value for key, value in row.items()} for row in rows]
    assert not {key for row in rows for key in row} - set(keys.values())
    return [{name: row.get(keys[name], "") for name in names} for row in rows]


def shopify(current=False):
    def product(title, body, category, tags, status="active", published="TRUE"):
        shared = {"title": title, "body (html)": body, "vendor": "Fieldhouse", "product category": category}
        return shared | {"tags": tags, "published": published, "status": status, "gift card": "FALSE"}

    def variant(handle, sku, price, first="Default Title", second=""):
        own = {"variant sku": sku, "variant price": price, "option1 value": first, "option2 value": second}
        stock = {"inventory tracker": "shopify", "inventory qty": "7", "inventory policy": "deny"}
        sending = {"fulfillment service": "manual", "requires shipping": "TRUE", "taxable": "TRUE"}
        usual = stock | sending | {"grams": "250", "weight unit": "g"}
        return {"handle": handle, **own, **{f"variant {name}": value for name, value in usual.items()}}

    def picture(name, position):
        return {"image src": f"{CDN}/{name}.jpg", "image position": position}

    rows = [
        product("Linen Apron", APRON, "Home > Kitchen > Aprons", "cooking, gift idea")
        | variant("linen-apron", "AP-100", "34.00", "Moss", "S")
        | {"option1 name": "Color", "option2 name": "Size", "variant compare at price": "40.00"}
        | {"variant barcode": "'0012345678905", **picture("front", "1")},
        variant("linen-apron", "AP-101", "36.50", "Moss", "L") | picture("back", "2"),
        variant("linen-apron", "AP-102", "34.00", "Plum", "S"),
        {"handle": "linen-apron", "image alt text": "A pocket", **picture("pocket", "3")},
        product("Stoneware Mug", MUG, "Home > Kitchen > Mugs", "coffee")
        | variant("stoneware-mug", "MG-200", "18.00")
        | {"option1 name": "Title", **picture("mug", "1")},
        product("Wool Throw", THROW, "Home > Blankets", "winter, gift idea", status="draft")
        | variant("wool-throw", "TH-300", "89.00", "S")
        | {"option1 name": "Size"},
        variant("wool-throw", "TH-301", "119.00", "L"),
    ]
    if not current:
        return _rows(SHOPIFY, rows)
    renamed = [{_CURRENT_NAMES.get(k, k.removeprefix("variant ")): v for k, v in row.items()} for row in rows]
    return _rows(SHOPIFY_CURRENT, renamed)


def woocommerce():
    def row(number, kind, sku, name, price="", *options, **cells):
        usual = {"published": "1", "is featured?": "0", "visibility in catalog": "visible", "in stock?": "1"}
        usual |= {
            "tax status": "taxable",
            "backorders allowed?": "0",
            "position": "0",
            "regular price": price,
        }
        for at, (option, values) in enumerate(options, 1):
            usual |= {f"attribute {at} name": option, f"attribute {at} value(s)": values}
            usual |= {f"attribute {at} global": "1"}
        usual |= {key.replace("_", " "): value for key, value in cells.items()}
        return {"id": number, "type": kind, "sku": sku, "name": name, **usual}

    def variation(number, sku, name, price, parent, *options, **cells):
        return row(number, "variation", sku, name, price, *options, parent=parent, **cells)

    apron = {"description": APRON, "categories": "Home > Kitchen, Sale", "tags": "cooking, gift idea"}
    apron |= {"stock": "9", "images": f"{CDN}/front.jpg, {CDN}/back.jpg"}
    throw = {"description": THROW, "categories": "Home > Blankets", "published": "'-1"}
    mug = {"description": MUG, "categories": "Home > Kitchen"}
    rows = [
        row("10", "variable", "AP", "Linen Apron", "", ("Color", "Moss, Plum"), ("Size", "S, L"), **apron),
        row("11", "simple", "MG-200", "Stoneware Mug", "18", ("Color", r"Black\, speckled, White"), **mug),
        row("12", "variable", "", "Wool Throw", "", ("Size", "S, L"), **throw),
        row("13", "simple", "SP-1", "Spare Strap", "4.50", visibility_in_catalog="hidden"),
        variation("20", "AP-100", "Linen Apron - Moss, S", "34", "AP", ("Color", "Moss"), ("Size", "S")),
        variation("21", "AP-101", "Linen Apron - Moss, L", "36.50", "AP", ("Size", "L"), ("Color", "Moss")),
        variation("22", "AP-102", "Linen Apron - Plum", "34", "AP", ("Color", "Plum"), ("Size", ""))
        | {"description": r"Dyed with\nelderberries.", "stock": "parent", "in stock?": "backorder"},
        variation("23", "", "Wool Throw - S", "89", "id:12", ("Size", "S")),
    ]
    return _rows(WOOCOMMERCE, rows)


def magento():
    def row(sku, name, price, attributes, visibility="Catalog, Search", **cells):
        usual = {"attribute_set_code": "Default", "product_type": "simple", "product_websites": "base"}
        usual |= {"product_online": "1", "tax_class_name": "Taxable Goods", "created_at": "3/4/24, 4:30 PM"}
        usual |= {"qty": "100.0000", "is_in_stock": "1", "use_config_min_qty": "1", "url_key": sku.lower()}
        own = {"sku": sku, "name": name, "price": price, "additional_attributes": attributes}
        return usual | own | {"visibility": visibility} | cells

    def child(sku, name, price, attributes):
        return row(sku, name, price, f"has_options=0,{attributes}", "Not Visible Individually")

    apron = {"description": APRON, "categories": "Default Category/Home/Kitchen,Default Category/Sale"}
    apron |= {"product_type": "configurable", "base_image": "/a/p/apron_main.jpg"}
    apron["configurable_variations"] = (
        "sku=AP-100,color=Moss,size=S|sku=AP-101,color=Moss,size=L|sku=AP-102,color=Plum,size=S"
    )
    throw = {"description": THROW, "product_type": "configurable", "product_online": "2"}
    throw |= {"configurable_variations": "sku=TH-300,size=S"}
    mug = {"description": MUG, "categories": r"Default Category/Home/Cups\/Mugs"}
    rows = [
        child("AP-100", "Linen Apron-S-Moss", "34.000000", "color=Moss,size=S"),
        child("AP-101", "Linen Apron-L-Moss", "36.500000", "color=Moss,size=L"),
        child("AP-102", "AP-102", "34.000000", "required_options=0"),
        row("AP", "Linen Apron", "", "has_options=1,material=Linen|Cotton,care=Wash cold, dry flat", **apron),
        {"sku": "AP", "store_view_code": "de", "attribute_set_code": "Default", "name": "Leinenschürze"},
        row("MG-200", "Stoneware Mug", "18.000000", 'material="Clay"|"Glaze",care="Rinse,heat=no"', **mug),
        child("TH-300", "Wool Throw-S", "89.000000", "size=S"),
        row("TH", "Wool Throw", "", "has_options=1", **throw),
        child("SP-1", "Spare Strap", "4.500000", "color=Black"),
    ]
    return _rows(MAGENTO, rows)


def google():
    def row(code, title, description, price, kind, **cells):
        links = {"link": f"https://example.com/{code}", "image_link": f"{CDN}/{code}.jpg"}
        usual = {"availability": "in_stock", "condition": "new", "brand": "Fieldhouse", "product_type": kind}
        return (
            {"id": code, "title": title, "description": description, "price": price} | links | usual | cells
        )

    apron = {"kind": "Home > Kitchen > Aprons", "item_group_id": "AP", "shipping_weight": "0.25 kg"}
    rows = [
        row(
            "AP-100", "Linen Apron", APRON, "34.00 CAD", color="Moss", size="S", gtin="0012345678905", **apron
        ),
        row("AP-101", "Linen Apron", APRON, "36.50 CAD", color="Moss", size="L", **apron),
        row("AP-102", "Linen Apron", "", "34.00 CAD", color="Plum", size="S", **apron),
        row("MG-200", "Stoneware Mug", MUG, "18.00 CAD", "Home > Kitchen > Mugs", sale_price="15.00 CAD"),
    ]
    return _rows(GOOGLE, rows)


def chinese():
    names = "商品编码", "商品标题", "品牌", "类目", "价格", "库存", "条形码", "商品描述"
    rows = [
        ("001001", "厨房亚麻围裙", "田舍", "家居 > 厨房", "89.00", "12", "6901234567892", "水洗亚麻。"),
        ("001002", "手工陶瓷马克杯", "田舍", "家居 > 杯子", "45.50", "30", "6901234567908", "手工拉坯。"),
        ("001003", "纯羊毛沙发毯", "牧云", "家居 > 毯子", "399.00", "5", "6901234567915", "柔软厚实。"),
    ]
    return [dict(zip(names, row, strict=True)) for row in rows]


def feed(rows, atom=False):
    def item(row):
        cells = {f"g:{name}": escape(value) for name, value in row.items() if value}
        text = "".join(f"<{name}>{value}</{name}>" for name, value in cells.items())
        if atom:
            text = text.replace("g:title>", "title>").replace("g:description>", "summary>")
            text = text.replace("<g:link>", '<link rel="alternate" href="').replace("</g:link>", '"/>')
        return f"<entry>{text}</entry>\n" if atom else f"<item>{text}</item>\n"

    namespace, items = 'xmlns:g="http://base.google.com/ns/1.0"', "".join(map(item, rows))
    if atom:
        body = f'<feed xmlns="http://www.w3.org/2005/Atom" {namespace}><title>Shop</title>\n{items}</feed>'
    else:
        body = f'<rss version="2.0" {namespace}><channel><title>Shop</title>\n{items}</channel></rss>'
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def write(path, rows):
    """In the format that the file's name gives."""
    if path.suffix in (".xml", ".atom"):
        path.write_text(feed(rows, atom=path.suffix == ".atom"), encoding="utf-8")
        return path
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t" if path.suffix == ".tsv" else ",")
        writer.writeheader()
        writer.writerows(rows)
    return path


EXPORTS = {
    "shopify.csv": shopify,
    "shopify_current.csv": lambda: shopify(current=True),
    "woocommerce.csv": woocommerce,
    "magento.csv": magento,
    "google.tsv": google,
    "google.xml": google,
    "google.atom": google,
    "chinese.csv": chinese,
}
