import io

from elftools.elf.elffile import ELFFile


def dynamic_tags(content):
    return {tag["d_tag"]: tag for tag in ELFFile(io.BytesIO(content)).get_section_by_name(".dynamic").iter_tags()}
